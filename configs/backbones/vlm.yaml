# model_config.dpt.backbone, with `type: vlm`.

# A decoder-only chat model that AutoModelForImageTextToText loads, on the hub or in a folder.
weights: ${oc.env:VLM_WEIGHTS,HuggingFaceTB/SmolVLM-256M-Instruct}
# Of the frozen weights: float32, bfloat16, float16, or auto for as they are stored. null: the run's precision.
dtype: null
# frozen: the image tower runs for every batch. cached: once for each photo, which a few models cannot do.
tower: frozen
# A photo with more pixels is scaled down before the processor sees it.
max_pixels: 1048576
# true: the processor may cut a photo into tiles, which shows more and multiplies the cost.
tiles: false
# Any settings of the model's image processor, such as {size: {shortest_edge: 3136, longest_edge: 200704}}.
image_options: null
# The user's turn after the image: for p1, and for p2, which is the chance of "yes" against "no".
instruction: "{question}\nAnswer with a single word or phrase."
verification: "{question}\nProposed answer: {declaration}\nIs that right? Answer yes or no."
# How the model spells a listed answer in its reply. SmolVLM says "Red.". LoRA learns any spelling.
capitalize: true
full_stop: true
# A free answer is not written if its first token is under this share of the likeliest. That changes no best answer.
# Pretrained weights that answer as they are take 0.01.
answer_floor: 0.0
# Only LoRA trains, on every linear layer of the language model's upper `tuned_layers`. null is all.
lora_rank: 8
tuned_layers: null
gradient_checkpointing: false
# false takes the plain path, a pass of the language model for each text. So does a model that cannot share.
share_prefixes: true
