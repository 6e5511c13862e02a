"""Writes caption_metrics.json: made-up captions, scored by pycocoevalcap."""

import json
import random
import subprocess
import tempfile
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor import meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

TOOLS = ["Bipolar forceps", "the hook", "a clip applier", "Curved scissors", "the needle-driver"]
ACTIONS = ["is idle", "is lifting the liver", "lifts the liver", "is cutting a duct", "cuts ducts"]
ODD_PAIRS = [
    ("smoke", "The lens is fogged; nothing can be seen."),
    ("hook hook hook hook is idle", "The hook is idle!"),
    ("two clips are placed on the artery and the duct", "2 clips are placed"),
    ("the liver is lifting the hook", "The hook is lifting the liver."),
]


def pairs():
    """(candidate, reference), with clauses changed, dropped and reordered."""
    rng = random.Random(0)
    for _ in range(40):
        wanted = [(tool, rng.choice(ACTIONS)) for tool in rng.sample(TOOLS, rng.randint(1, 3))]
        said = [(tool, rng.choice([action, action, *ACTIONS[:3]])) for tool, action in wanted]
        said = rng.sample(said, rng.randint(max(1, len(said) - 1), len(said)))
        yield tuple(", ".join(map(" ".join, clauses)) + "." for clauses in (said, wanted))
    yield from ODD_PAIRS


def meteor_exact_stem(said, wanted):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("said", "wanted")]
        for file, captions in zip(files, (said, wanted), strict=True):
            file.write_text("".join(f"{caption}\n" for (caption,) in captions.values()))
        jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
        options = ["-l", "en", "-norm", "-m", "exact stem", "-w", "1.0 0.6"]
        printed = subprocess.check_output(["java", "-jar", jar, *files, *options], text=True)
    return float(printed.split()[-1])


if __name__ == "__main__":
    texts = list(pairs())
    said, wanted = (
        PTBTokenizer().tokenize({i: [{"caption": caption}] for i, caption in enumerate(side)})
        for side in zip(*texts, strict=True)
    )
    bleu = Bleu().compute_score(wanted, said, verbose=0)[0]
    corpus = {f"BLEU-{order}": score for order, score in enumerate(bleu, 1)}
    for name, scorer in (("ROUGE-L", Rouge), ("CIDEr", Cider), ("METEOR", meteor.Meteor)):
        corpus[name] = float(scorer().compute_score(wanted, said)[0])
    corpus["METEOR_exact_stem"] = meteor_exact_stem(said, wanted)
    found = {
        "source": "pycocoevalcap 1.2, on made-up captions. METEOR_exact_stem is its METEOR 1.5 "
        "with only the exact and stem matchers.",
        "atol": 1e-6,
        "corpus": corpus,
        "pairs": [
            {
                "candidate": candidate,
                "reference": reference,
                "candidate_tokens": said[i][0],
                "reference_tokens": wanted[i][0],
            }
            for i, (candidate, reference) in enumerate(texts)
        ],
    }
    Path(__file__).with_name("caption_metrics.json").write_text(json.dumps(found) + "\n")
