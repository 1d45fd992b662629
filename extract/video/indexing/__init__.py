"""Learning from a video's packets which frames it holds, without decoding them."""
