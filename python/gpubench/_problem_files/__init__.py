"""Problems and solutions in the formats of other harnesses. Each reader gives a user's op, or a provider."""
