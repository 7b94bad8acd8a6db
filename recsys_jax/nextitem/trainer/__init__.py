"""The studies' trainer. It takes the steps of `nextitem.epoch`, with little padding.

Read `jobs` (what to train), `fitting` (the loop on the host), `packing` (a step's sessions as
arrays) and `step` (the compiled steps), in that order.
"""
