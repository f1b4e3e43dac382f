# The fix: below the global level, a choice of HAN falls back to the previous module. HAN stays on
# its sub-communicators, so each level can still be tuned.
load("han_wrong_level.star", "MODULES", "has_two_levels_at_top", "two_level")

def allreduce_dynamic(comm, data, level):
    if MODULES[level] == "han" and level == "global":
        two_level(comm, data, han = "han_wrong_level_fixed.star")
    else:
        comm.allreduce(data, algorithm = "recursive_doubling")

algorithm(allreduce_dynamic, implements = "allreduce", requires = [commutative, has_two_levels_at_top], params = {"level": ["global"]})
