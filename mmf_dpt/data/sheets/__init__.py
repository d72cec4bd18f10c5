"""Users' tables of questions, as they are published and as spreadsheets save them."""
