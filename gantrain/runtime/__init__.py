"""The machine: devices, process groups, signals, seeding, files and the console."""
