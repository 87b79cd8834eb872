"""JUnit's XML, as runners write it."""

import pytest

from handrail.checks.runners.junit import junit_events


def suite(cases, name="all"):
    return f'<testsuite name="{name}">{cases}</testsuite>'


def read(*documents):
    return {each.id: each.event for each in junit_events(text.encode() for text in documents)}


def ctest_case(name, status, skipped=""):
    inner = skipped and f'<skipped message="{skipped}"/>'
    return f'<testcase name="{name}" classname="{name}" status="{status}">{inner}</testcase>'


def test_what_ctest_did_not_run():
    unbuilt = ctest_case("unbuilt", "notrun", "Unable to find executable")
    cases = [
        ctest_case("fine", "run"),
        ctest_case("off", "disabled"),
        ctest_case("declined", "notrun", "SKIP_RETURN_CODE=77"),
        unbuilt,
    ]
    assert read(suite("".join(cases))) == {
        "fine": "passed",
        "off": "skipped",
        "declined": "skipped",
        "unbuilt": "failed",
    }
    assert read(suite(unbuilt)) == {}


@pytest.mark.parametrize("code", ["\x1b", "&#x1B;", "&#27;", "&#x1d;", "&#8;", "\0"])
def test_an_escape_code_does_not_lose_the_file(code):
    case = f'<testcase name="a"><failure message="{code}wrong">{code}[31m&#10;</failure></testcase>'
    [event] = junit_events([suite(case).encode()])
    assert (event.event, event.message, event.output) == ("failed", "wrong", "[31m\n")


def test_a_broken_report_is_told_from_another_file():
    assert read('<testsuite><testcase name="a"/>') == {"": "unreadable"}
    assert read("<project><", "") == {}


def test_namesakes_stay_apart():
    good = '<testcase name="works"/>'
    bad = '<testcase name="works"><error/></testcase>'
    apart = {"one::works": "passed", "two::works": "failed"}
    assert read(suite(good, "one"), suite(bad, "two")) == apart
    assert read(f"<testsuites>{suite(bad, 'two')}{suite(good, 'one')}</testsuites>") == apart
    assert read(suite(good + bad)) == {"all::works": "passed", "all::works #2": "failed"}


def test_the_address_of_a_java_object_is_not_part_of_an_id():
    case = '<testcase classname="a.BTest" name="[1] a.Point@6d06d69c"/>'
    assert read(suite(case)) == {"a.BTest::[1] a.Point": "passed"}
