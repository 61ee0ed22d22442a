"""Recognises model structures, such as conjugacy, for which there is a fast inference engine."""
