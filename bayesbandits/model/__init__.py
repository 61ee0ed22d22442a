"""Reads PyMC graphs and turns them into array functions. No other package touches PyTensor.

Some words are used throughout:

A *row* is one observation: a value for each input and outcome. θ is the values of all the free
variables. A *kernel* is an array function made from a graph, and has nothing to do with a Gaussian
process. The *probe* is a few made-up rows and prior draws, on which kernels and closed forms are
checked. An *open dimension* takes new labels, its *members*, while the bandit runs. The model is
read with *spare slots* along that dimension, so that most new members need no second reading.
"""
