# UCC's fix refuses the average altogether. It is enough to refuse it on unequal nodes.
load("average_of_averages.star", "hierarchical")

algorithm(hierarchical, implements = "allreduce", requires = [commutative, balanced])
