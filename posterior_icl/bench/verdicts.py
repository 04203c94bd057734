"""The three verdicts, which the rates and the checks of the oracle share."""

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
