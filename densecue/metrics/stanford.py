"""Tokenize with the Stanford jar that pycocoevalcap installs, as the reference scorers do."""

import shutil
import subprocess
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from densecue.errors import DensecueError
from densecue.metrics.tokenizer import plain_text, without_punctuation

_JAR = "stanford-corenlp-3.4.1.jar"
# The locale decides how Java lower-cases, and a killed JVM would leave its PerfData file behind.
_JAVA_OPTIONS = ("-XX:-UsePerfData", "-Duser.language=en", "-Duser.country=US")
_PROGRAM = ("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")
# The jar looks past the end of a line, so a neutral one shields each caption from the next.
_SEPARATOR = "zz"
_GET_JAVA = (
    "Install a Java runtime (Debian and Ubuntu: `apt install default-jre-headless`; "
    "conda: `conda install openjdk`), or use the nltk tokenizer"
)


def jar_command() -> list[str]:
    """The command that runs the jar. Raises if Java or the jar is missing."""
    java = shutil.which("java")
    if java is None:
        raise DensecueError(f"the stanford tokenizer needs `java` on PATH. {_GET_JAVA}")
    package = find_spec("pycocoevalcap")
    for root in (package.submodule_search_locations or ()) if package else ():
        if (jar := Path(root, "tokenizer", _JAR)).is_file():
            return [java, *_JAVA_OPTIONS, "-cp", str(jar), *_PROGRAM]
    raise DensecueError(f"{_JAR} was not found: run `pip install --force-reinstall pycocoevalcap`")


def tokenize_with_jar(sentences: Iterable[str]) -> dict[str, str]:
    """Each distinct sentence's tokens, from one run of Java that touches no file."""
    distinct = list(dict.fromkeys(sentences))
    text = "".join(f"{plain_text(sentence)}\n{_SEPARATOR}\n" for sentence in distinct)
    try:
        run = subprocess.run(jar_command(), input=text.encode(), capture_output=True, check=False)
    except OSError as error:
        raise DensecueError(f"the stanford tokenizer cannot start: {error}. {_GET_JAVA}") from None
    if run.returncode:
        output = (run.stderr or run.stdout).decode(errors="replace").strip()[:300]
        raise DensecueError(f"the stanford tokenizer's Java failed ({output}). {_GET_JAVA}")
    lines = run.stdout.decode(errors="replace").splitlines()
    if len(lines) != 2 * len(distinct) or any(line != _SEPARATOR for line in lines[1::2]):
        raise DensecueError("the stanford tokenizer did not return one line for each caption")
    return {
        sentence: without_punctuation(line.rstrip().split(" "))
        for sentence, line in zip(distinct, lines[::2], strict=True)
    }
