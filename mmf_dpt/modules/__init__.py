"""Building blocks that know no backbone: our transformer encoder and its kernels, and BERT's and the LSTM's layers."""
