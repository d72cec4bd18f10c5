"""The models that the methods run on: their interface, their processors, and one file for each."""
