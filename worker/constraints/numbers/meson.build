numbers = workspace
