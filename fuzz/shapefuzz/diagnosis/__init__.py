"""Puts a fault into plain words: its pattern, its cause, a fix, and the way to accept it."""
