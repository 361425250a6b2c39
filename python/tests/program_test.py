import sys
import threading

import pytest

import lockstep as ls


@pytest.fixture(scope="module")
def folder(writer, tmp_path_factory):
    output = tmp_path_factory.mktemp("program")
    return ls.compile_program(for_="inference", model_name_or_path=writer, output_dir=output)


def test_classify_agrees_with_predict(classifier, tmp_path):
    model = dict(model_name_or_path=classifier.output_dir)
    program = ls.Program(ls.compile_program(for_="inference", **model, output_dir=tmp_path))
    (prediction,) = program.classify(["512"])
    (answer,) = ls.predict(**model, prompt="512")
    assert prediction.label == answer["label"] == "number"
    assert prediction.logits == pytest.approx(answer["logits"])
    assert program.inputs["input_ids"][0] == ls.int64


def test_generate(folder):
    program, pieces = ls.Program(folder), []
    assert program.generate("a sl", max_new_tokens=6, on_text=pieces.append) == "ow fox"
    assert "".join(pieces) == "ow fox"
    sampled = [program.generate("a", temperature=5, seed=seed) for seed in (1, 1, 2)]
    assert sampled[0] == sampled[1] != sampled[2]
    with pytest.raises(ZeroDivisionError):
        program.generate("a", on_text=lambda _: 1 / 0)
    with pytest.raises(ValueError, match="top_k"):
        program.generate("a", top_k=3)
    assert program.generate("a sl", max_new_tokens=2) == "ow"


def test_generate_stops_cancels_and_keeps_limits(folder):
    program = ls.Program(folder, cache_bytes=1 << 20)
    for stop in ("w f", ["\\", "w f"]):
        assert program.generate("a sl", stop=stop, use_generation_config=True) == "ow f"
        assert ls.generate(program=folder, prompt="a sl", stop=stop) == "a slow f"
    assert program.generate("a sl", on_text=lambda piece: piece != "w") == "ow"
    beams = dict(max_new_tokens=9, num_beams=3, no_repeat_ngram_size=1)
    assert "a" + program.generate("a", **beams) == ls.generate(program=folder, prompt="a", **beams)
    with pytest.raises(ls.Error, match="the cache is too small"):
        program.generate("a", num_beams=1000)
    with pytest.raises(TypeError, match="num_beams"):
        program.generate("a", num_beams="many")


def test_a_saved_function_is_served_without_the_gil(tmp_path):
    model = ls.nn.Sequential(*(ls.nn.Linear(256, 256) for _ in range(8)))
    forward, x = ls.compile(model), ls.randn(512, 256)
    expected = forward(x).tobytes()
    forward.save(tmp_path)
    program = ls.Program(tmp_path)
    assert program(x=x)["output"].tobytes() == expected

    # With no forced switches, this thread goes on only when the other gives up the GIL.
    seen = threading.Event()
    calls = []

    def call_until_seen():
        while len(calls) < 200 and not seen.is_set():
            calls.append(program(x=x)["output"].shape)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=call_until_seen)
        thread.start()
        seen.set()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert 0 < len(calls) < 200


def test_python_may_end_while_threads_generate(folder, script):
    code = """
        import sys, threading
        import lockstep as ls

        program, busy = ls.Program(sys.argv[1]), threading.Event()

        def work():
            while True:
                program.generate("a", max_new_tokens=400, on_text=lambda _: busy.set())

        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        busy.wait()
        print("done")
    """
    assert script(code, folder) == "done\n"


def test_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="no program folder"):
        ls.Program(tmp_path / "absent")
    with pytest.raises(ValueError, match="give a path"):
        ls.compile_program(for_="training", train_file=[{}], output_dir=tmp_path)
