"""Shows by replays that a harness is sound: it can be passed, and only with care."""
