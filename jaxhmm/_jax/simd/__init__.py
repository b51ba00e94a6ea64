"""Compiling a loop over time so that a vector of lanes stays in the processor's registers.

XLA's CPU code writes every intermediate array of every step to memory, which costs several times
the arithmetic. So a traced loop is translated to LLVM's language, compiled, and called by XLA.
"""
