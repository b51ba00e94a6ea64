"""The best path of states through a trellis over their copies, which sums over the copies."""
