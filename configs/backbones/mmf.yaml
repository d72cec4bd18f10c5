# model_config.dpt.backbone, with `type: mmf`: any registered MMF model. configs/adapters/ has presets.
# On our datasets, the tokenizer, fields, boxes and photo size are also those of the model without DPT.

# Its name. Its own options go in model_config.<name>, as usual.
model: null
# A checkpoint file of that model. null: as its own options start it.
weights: null
# Options of that model which differ under DPT.
changes: {}
# A folder or hub model with the model's tokenizer. null: the one that it has without DPT, or else its BERT's.
tokenizer: null
max_text_length: 64
# The fields that take the prompt. null leaves one out. The batch's other fields are repeated for the candidates.
ids_field: input_ids
mask_field: input_mask
segments_field: segment_ids
# Fields that have one value for every batch.
constants: {}
# The module that gives the tokens' states, as path:item. An item is an index or key of its output, or `in` for its input.
states: null
# The same for a vector that sums up text and image. null: the state of the first token.
summary: null
# Where the text starts among those states. -1: they end with it.
text_start: 0
# The path of its word embedding. null: the first that has the tokenizer's size.
words: null
# pixels: image_info_0.bbox as datasets give it. shares: as shares of the image. appended: to the features too, as in VinVL.
boxes: pixels
# The width of the features that the model reads. `appended` adds nothing to features that have it.
feature_size: null
# For a model that reads `image`: the side of the square to which our datasets scale a photo.
photo_size: null
