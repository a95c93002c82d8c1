"""One module a strategy, with the verifier and the length policy that the two drafters share."""
