"""The parts of the `tool_output` policy: pure functions from a text to a shorter one."""
