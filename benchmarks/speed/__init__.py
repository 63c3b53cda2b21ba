"""The same maths in tfdsl and in its peers. `make bench` runs it."""
