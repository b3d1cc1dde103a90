"""The core math: arrays in, arrays out.

A module that uses `jit` or `emitter` loads numba, so other layers import it where they call it.
"""
