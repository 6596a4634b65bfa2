"""`envrig stress`: how much success each perturbation costs an agent."""
