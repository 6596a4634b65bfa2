"""Does `envrig stress` find the habits of agents that pass nine tasks in ten?"""
