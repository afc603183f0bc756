import write_stubs


def test_the_stubs_are_those_that_the_tool_writes():
    assert write_stubs.PATH.read_text("utf-8") == write_stubs.stubs()
