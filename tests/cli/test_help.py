"""What `--help` shows."""

from tests.support.studies import command


def test_help_opens_with_running_a_study():
    shown = command("--help").stdout
    panels = ["Run a study", "See a study", "Use a cluster", "Manage results"]
    assert sorted(panels, key=shown.index) == panels
