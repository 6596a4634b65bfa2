"""The soak benchmark: a long run of short episodes, in which no process may leak memory."""
