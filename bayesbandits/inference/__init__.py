"""Engines, which keep the posterior current.

Some words recur here. A *row* is one observation: its inputs and an outcome. A row's *weight*
multiplies its log likelihood, and so counts repeats and forgetting. A `Batch` holds rows of one
outcome. A `Program` is the compiled form of the user's PyMC model.

*θ* lists the values of the model's free variables. A *point* is θ on PyMC's unconstrained scale, as
one flat vector. An engine's *doubt* is a message that says why its posterior may be wrong.

An array "by draw and row" has draws on its first axis and rows on its second.
"""
