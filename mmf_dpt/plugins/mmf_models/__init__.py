"""Any registered MMF model as a backbone."""
