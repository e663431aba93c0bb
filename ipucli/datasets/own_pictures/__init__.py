"""Works out how a user's own pictures are arranged, and what is wrong with them."""
