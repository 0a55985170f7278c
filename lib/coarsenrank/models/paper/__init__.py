"""Algorithm 1 of Pan et al. (JMLR 2022), and the methods that the paper compares it with."""
