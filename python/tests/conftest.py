import json
import os
import subprocess
import sys
import textwrap

import pytest

import lockstep as ls


@pytest.fixture(autouse=True)
def seed():
    ls.manual_seed(42)


@pytest.fixture
def script(tmp_path):
    """Runs Python code in a process of its own, or on several ranks, and returns what it printed."""

    def run(code, *arguments, ranks=0, **environment):
        if "\n" in code:
            (tmp_path / "script.py").write_text(textwrap.dedent(code))
            code = tmp_path / "script.py"
        launcher = (
            f"lockstep-mpirun --allow-run-as-root --host localhost:{ranks} -n {ranks} --bind-to none "
            "--map-by :OVERSUBSCRIBE --mca pml ob1 --mca btl self,sm --mca mpi_yield_when_idle 1"
        )
        command = [*(launcher.split() if ranks else []), sys.executable, code, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def rows():
    return [
        {"text": text, "label": label}
        for i in range(24)
        for text, label in [(str(i * 37), "number"), ("naïve " + "abc"[i % 3] * i, "word")]
    ]


@pytest.fixture(scope="session")
def classifier_flags(tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "config.json"
    sizes = dict(hidden_size=16, num_attention_heads=2, num_hidden_layers=1, intermediate_size=16)
    config.write_text(json.dumps(dict(model_type="bert", vocab_size=256, **sizes)))
    return dict(
        config_name=config,
        tokenizer_name="bytes",
        task="classification",
        learning_rate=1e-2,
        global_batch_size=16,
        num_train_epochs=8,
    )


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, classifier_flags, rows):
    folder = tmp_path_factory.mktemp("classifier")
    return ls.train(**classifier_flags, train_file=rows, validation_file=rows, output_dir=folder)


@pytest.fixture(scope="session")
def writer(tmp_path_factory):
    """The folder of a language model that knows one sentence."""
    folder = tmp_path_factory.mktemp("writer")
    sizes = dict(n_embd=32, n_head=2, n_layer=1, n_positions=512)
    (folder / "sizes.json").write_text(json.dumps(dict(model_type="gpt2", vocab_size=256, **sizes)))
    return ls.train(
        config_name=folder / "sizes.json",
        tokenizer_name="bytes",
        train_file=[{"text": "a slow fox; " * 3}] * 8,
        learning_rate=1e-2,
        max_steps=80,
        output_dir=folder / "model",
    ).output_dir
