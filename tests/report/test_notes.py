from netconf.report.notes import format_text


def test_codes_that_command_a_terminal_or_turn_text_round_are_escaped():
    assert format_text("é\x1b[2J\x9b\u202e\u2066\n") == "é\\x1b[2J\\x9b\\u202e\\u2066\n"
