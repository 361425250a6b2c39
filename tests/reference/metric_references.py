"""What scikit-learn, seqeval, rouge-score and sacreBLEU make of made-up answers."""

import json
import random

import sacrebleu
from rouge_score import rouge_scorer
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

NAMES = ["a", "b", "c", "d"]
RATIOS = ("precision", "recall", "f1")


def class_case(gold, predicted):
    expected = {"eval_accuracy": sklearn.accuracy_score(gold, predicted)}
    scores = sklearn.precision_recall_fscore_support
    macro = scores(gold, predicted, average="macro", zero_division=0)
    each = scores(gold, predicted, zero_division=0)
    for i, ratio in enumerate(RATIOS):
        expected[f"eval_macro_{ratio}"] = macro[i]
        for label, value in zip(sorted({*gold, *predicted}), each[i], strict=True):
            expected[f"eval_{ratio}/{NAMES[label]}"] = value
    return {"names": NAMES, "gold": gold, "predicted": predicted, "expected": expected}


def class_cases(rng):
    """A class may be never predicted, never right, or absent."""
    fixed = [([0] * 19 + [1], [0] * 20), ([0, 0, 1, 1], [0, 3, 1, 3]), ([2, 2], [2, 2])]
    drawn = [(rng.choices(range(4), k=n), rng.choices(range(3), k=n)) for n in (1, 7, 60)]
    return [class_case(*case) for case in fixed + drawn]


def ranking_cases(rng):
    cases = []
    for count in (2, 9, 40):
        gold = [1, *rng.choices([0, 1], k=count - 1)]
        scores = [rng.randrange(6) for _ in gold]
        expected = sklearn.average_precision_score(gold, scores)
        cases.append({"gold": gold, "scores": scores, "expected": expected})
    return cases


def entity_case(names, gold, predicted):
    words = [[[names[tag] for tag in row] for row in rows] for rows in (gold, predicted)]
    report = seqeval.classification_report(*words, output_dict=True, zero_division=0)
    expected = {}
    for kind, scores in report.items():
        form = {"micro avg": "eval_{}", "macro avg": "eval_macro_{}"}.get(kind, "eval_{}/" + kind)
        if kind != "weighted avg":
            expected |= {
                form.format(ratio): scores[ratio.replace("f1", "f1-score")] for ratio in RATIOS
            }
    return {"names": names, "gold": gold, "predicted": predicted, "expected": expected}


def entity_cases(rng):
    """Random tags break the schemes' rules in every way. The last answer has no entity."""
    cases = []
    for prefixes in ("I", "BI", "BI", "BIES", "BIES"):
        names = ["O", *[f"{prefix}-{kind}" for prefix in prefixes for kind in ("X", "Y-Z")]]
        gold = [rng.choices(range(len(names)), k=rng.randint(1, 9)) for _ in range(12)]
        predicted = [
            [tag if rng.random() < 0.7 else rng.randrange(len(names)) for tag in row]
            for row in gold
        ]
        cases.append(entity_case(names, gold, predicted))
    return [*cases, entity_case(names, gold, [[0] * len(row) for row in gold])]


TEXTS = [
    "The cat sat on the mat, and the dog didn't.",
    "the cat sat on a mat; it cost $3.50 (or 1,000 yen) - 12-13 times.",
    "A &quot;quoted&quot; cat &amp; a <skipped> dog-\nhouse\non the mat",
    "Caf\u00e9 \u0130stanbul \u212a9 \u732b\u00a0sat on the mat .",
    "the the the the",
    "cat",
    "",
]


def overlap_case(generated, references):
    kinds = ["rouge1", "rouge2", "rougeL"]
    scorer = rouge_scorer.RougeScorer(kinds)
    scores = list(map(scorer.score, references, generated))
    expected = {
        f"eval_{kind}": sum(s[kind].fmeasure for s in scores) / len(scores) for kind in kinds
    }
    expected["eval_bleu"] = sacrebleu.corpus_bleu(generated, [references]).score
    return {"generated": generated, "references": references, "expected": expected}


def overlap_cases():
    pairs = [([first], [second]) for first in TEXTS for second in TEXTS[:4] + TEXTS[-1:]]
    return [
        overlap_case(*pair) for pair in [*pairs, (TEXTS, TEXTS[1:] + TEXTS[:1]), (TEXTS, TEXTS)]
    ]


def write(path):
    rng = random.Random(0)
    cases = {
        "classes": class_cases(rng),
        "rankings": ranking_cases(rng),
        "entities": entity_cases(rng),
        "overlaps": overlap_cases(),
    }
    path.write_text(json.dumps(cases, default=float) + "\n")
