"""Stand-ins for a runtime. A child process imports them by name."""

import os


def aborting_on_one_row():
    return lambda feed: {"Identity": feed.arrays["x"] if len(feed.arrays["x"]) != 1 else os.abort()}


def wrong_when_first_call_is_long():
    calls = []

    def call(feed):
        calls.append(x := feed.arrays["x"])
        return {"Identity": x + (len(calls) == 1 and x.size > 64)}

    return call


def failing_without_elements():
    return lambda feed: {"Identity": feed.arrays["x"] + 0 * feed.arrays["x"].max()}
