"""Measures a model as a server would run it.

sessions.py opens the sessions, and measuring.py measures or predicts one input. sweeping.py varies one dim, and
corners.py uses that to choose the min, opt and max shapes. The other files each answer one question of the report.
"""
