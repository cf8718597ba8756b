"""Works out what a statement did to memory."""
