regular = workspace
