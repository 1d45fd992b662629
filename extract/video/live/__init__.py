"""Reading cameras and recorders, each in a process of its own. Nothing here imports PyTorch."""
