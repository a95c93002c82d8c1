"""What the experiments on a model in this process share: its prompts, its arms, and how they take turns."""
