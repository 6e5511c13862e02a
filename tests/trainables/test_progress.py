from trocar_trainables import progress


def test_a_slow_loop_tells_each_tenth_and_then_its_end(monkeypatch):
    told = []
    with progress.telling(told.append):
        assert list(progress.progress(range(20), "Counting")) == list(range(20))
        assert not told
        monkeypatch.setattr(progress, "_SHORTEST_PAUSE", 0)
        list(progress.progress(range(20), "Counting"))
    assert told == [*(f"Counting: {done} of 20" for done in range(0, 20, 2)), ""]
