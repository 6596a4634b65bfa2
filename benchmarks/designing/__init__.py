"""Can a designer find a habit that no built-in perturbation reaches?"""
