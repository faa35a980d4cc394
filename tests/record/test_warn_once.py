from fedrig_core.record.warn_once import WarnOnce


def test_each_topic_is_warned_of_once_up_to_the_limit():
    warnings = []
    warn = WarnOnce(warnings.append, limit=3)
    for arguments in [("a",), ("a",), ("b", "topic"), ("c", "topic"), ("d",), ("e",)]:
        warn(*arguments)
    assert warnings == ["a", "b", "d"]
