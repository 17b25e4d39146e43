"""Run the jars that pycocoevalcap installs, and tokenize with Stanford's as the protocols do."""

import shutil
import subprocess
from collections.abc import Iterable
from importlib.resources import files

from densecue.errors import DensecueError
from densecue.metrics.tokenizer import plain_text, without_punctuation

GET_JAVA = (
    "install a Java runtime and put `java` on PATH "
    "(Debian and Ubuntu: `apt install default-jre-headless`; conda: `conda install openjdk`)"
)
JAVA_OPTIONS = (
    "-XX:-UsePerfData",  # A killed JVM would leave this file behind.
    "-Dfile.encoding=UTF-8",
    "-Duser.language=en",  # The locale decides how Java lower-cases.
    "-Duser.country=US",
)
_PROGRAM = ("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")
# The jar looks past the end of a line, so a neutral one shields each caption from the next.
_SEPARATOR = "zz"
_REMEDY = f"Use the nltk tokenizer, or {GET_JAVA}"


def jar_path(name: str) -> str:
    return str(files("pycocoevalcap") / name)


def jar_command() -> list[str]:
    """The command that runs Stanford's tokenizer. Raises if Java is missing."""
    if not (java := shutil.which("java")):
        raise DensecueError(f"the stanford tokenizer needs `java` on PATH. {_REMEDY}")
    return [java, *JAVA_OPTIONS, "-cp", jar_path("tokenizer/stanford-corenlp-3.4.1.jar"), *_PROGRAM]


def tokenize_with_jar(sentences: Iterable[str]) -> dict[str, str]:
    """Each distinct sentence's tokens, from one run of Java that touches no file."""
    distinct = list(dict.fromkeys(sentences))
    text = "".join(f"{plain_text(sentence)}\n{_SEPARATOR}\n" for sentence in distinct)
    run = subprocess.run(jar_command(), input=text.encode(), capture_output=True, check=False)
    if run.returncode:
        output = (run.stderr or run.stdout).decode(errors="replace").strip()[:300]
        raise DensecueError(f"the stanford tokenizer's Java failed ({output}). {_REMEDY}")
    lines = run.stdout.decode(errors="replace").splitlines()
    if len(lines) != 2 * len(distinct) or any(line != _SEPARATOR for line in lines[1::2]):
        raise DensecueError("the stanford tokenizer did not return one line for each caption")
    return {
        sentence: without_punctuation(line.rstrip().split(" "))
        for sentence, line in zip(distinct, lines[::2], strict=True)
    }
