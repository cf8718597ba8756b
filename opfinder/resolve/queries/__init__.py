"""From the text of a query to the steps at which its trail starts."""
