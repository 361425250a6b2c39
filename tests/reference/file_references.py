"""One small data set, as pandas, pyarrow and `datasets` save it."""

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

TEXTS = ["good film", 'bad, "bad" film', "fine\nfilms", "\u5317\u4eac good", "bad .", "good good"]
LABELS = ["pos", "neg", "meh", "pos", "neg", "pos"]
SCORES = [0.1, 2.7, 1e-3, 5.0, 3.3, 0.7]


def write(folder):
    folder.mkdir()
    frame = pd.DataFrame({"text": TEXTS, "label": LABELS, "score": SCORES})
    timeless = {"method": "gzip", "mtime": 0}
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_csv(folder / "rows.csv.gz", index=False, compression=timeless)
    frame.to_json(folder / "rows.jsonl", orient="records", lines=True)
    frame.to_json(folder / "rows.jsonl.zst", orient="records", lines=True)
    frame.to_json(folder / "rows.json.gz", orient="records", compression=timeless)
    frame.to_parquet(folder / "rows.parquet")
    narrow = frame.astype({"label": "category", "score": "float32"})
    narrow.to_parquet(folder / "groups.parquet", row_group_size=2, compression="zstd")

    # As the hub has them, with numbers whose names are in the file's description.
    names = sorted(set(LABELS))
    coded = datasets.Dataset.from_dict(
        {"text": TEXTS, "label": list(map(names.index, LABELS)), "score": SCORES}
    )
    coded.cast_column("label", datasets.ClassLabel(names=names)).to_parquet(folder / "hub.parquet")
    tagged = datasets.Dataset.from_dict(
        {
            "tokens": [["good", "films"], ["\u5317\u4eac", "film", "."]],
            "ner_tags": [[0, 1], [1, 2, 0]],
        }
    )
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-X", "I-X"]))
    tagged.cast_column("ner_tags", tags).to_parquet(folder / "tagged.parquet")

    # These expand to 4 GiB and to 256 MiB.
    long_text = "a" * (1 << 20)
    column = pa.DictionaryArray.from_arrays([0] * 4096, [long_text])
    pq.write_table(
        pa.table({"text": column}),
        folder / "bomb.parquet",
        compression="zstd",
        write_statistics=False,
        dictionary_pagesize_limit=1 << 24,
    )
    frame_of_rows = zstandard.compress(f'{{"text": "{long_text}"}}\n'.encode() * 64)
    (folder / "bomb.jsonl.zst").write_bytes(frame_of_rows * 4)
