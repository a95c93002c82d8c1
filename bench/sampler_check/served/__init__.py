"""Judge a running server: do the tokens that it writes follow the distribution that it gives for each?"""
