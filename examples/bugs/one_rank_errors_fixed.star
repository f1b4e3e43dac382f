# The fix that the authors wanted: a rank that fails aborts the call on every rank.
load("one_rank_errors.star", "exchange")

algorithm(exchange, implements = "allgather", on_fault = "abort")
