# The ready-made lists of policies, for `policies: NAME` and `{use: NAME}`.

# An agent may write back what it read, so only what is known to be a program's output is edited.
defaults:
  - {use: tracebacks}
  - {use: tool_output}
  - {use: errors}
  - {use: loops}
  - {use: final_answer}

# Tuned to save the most, with tests/bench/savings.py. It cuts reads too, but less than logs: cut code is hard to use.
lean:
  - {use: tracebacks, cut_reads: true}
  - {use: tool_output, max_tokens: 1700, max_log_tokens: 900, cut_reads: true, fold_repeats: true}
  - {use: errors}
  - {use: loops}
  - {use: final_answer}
  - {use: cache}
