"""Time Sali4Vid's segmentation and retrieval, on synthetic frames and 9,600 synthetic captions."""

import faiss
import numpy as np
from plain_retrieval import plain_retrieve
from ratios import arguments, compare
from threadpoolctl import threadpool_limits
from youcook2_shape import WIDTH, scenes

from densecue.families.sali4vid.preparer import segment_queries
from densecue.families.sali4vid.settings import Retrieval
from densecue.retrieval.store import CaptionStore

CAPTIONS, FRAMES = 9600, 100


def main() -> None:
    parser = arguments(__doc__, videos=50, repeats=3, reads_youcook2=False)
    parser.set_defaults(threads=1)
    args = parser.parse_args()
    on_gpu = args.device.type == "cuda"
    if on_gpu and not faiss.get_num_gpus():
        parser.error("--device cuda needs faiss-gpu and a GPU")
    threadpool_limits(args.threads)

    rng, settings = np.random.default_rng(0), Retrieval()
    embeddings = rng.standard_normal((CAPTIONS, WIDTH), np.float32)
    store = CaptionStore([""] * CAPTIONS, [""] * CAPTIONS, embeddings, np.zeros(WIDTH))
    store.gpu = (args.device.index or 0) if on_gpu else None
    videos = [scenes(rng, FRAMES) for _ in range(args.videos)]
    queries = np.concatenate([segment_queries(frames, settings) for frames in videos])
    print(f"{len(queries) / len(videos):.1f} segments a video.")
    contestants = {
        "plain NumPy": lambda: [
            plain_retrieve(frames, store.embeddings, settings.beta, settings.k) for frames in videos
        ],
        "densecue": lambda: [
            store.retrieve(segment_queries(frames, settings), settings.k) for frames in videos
        ],
        "its segmentation alone": lambda: [segment_queries(frames, settings) for frames in videos],
        "one fp32 product for all videos, alone": lambda: queries @ store.embeddings.T,
    }
    compare(contestants, args)


if __name__ == "__main__":
    main()
