"""`counts`, and the past of the customer whose cart it is."""
