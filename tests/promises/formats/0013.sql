BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0013');
CREATE TABLE audit (
	seq INTEGER NOT NULL, 
	created_at BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	key_id TEXT, 
	act TEXT NOT NULL, 
	target TEXT, 
	profile TEXT, 
	user_id TEXT, 
	details TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "audit" VALUES(1,1798915353596653,'operator','operator','operator','message.answered','ea00ac0c1d09c4e6ed7d',NULL,NULL,'{}');
INSERT INTO "audit" VALUES(2,1798915353638079,'operator','operator','operator','call.rejected','006641a9ea1f82faf02673dc','keeper',NULL,'{"tool":"echo","reason":null}');
INSERT INTO "audit" VALUES(3,1798915356960115,'operator','root','command line','key.created','be49e9fc','keeper',NULL,'{"kind":"profile","name":"keeper"}');
INSERT INTO "audit" VALUES(4,1798915361090829,'operator','root','command line','key.created','010049fd',NULL,NULL,'{"kind":"approver","name":"Desk","label":"Front desk"}');
INSERT INTO "audit" VALUES(5,1798915363484938,'operator','operator','operator','data.exported','tasks',NULL,NULL,'{}');
INSERT INTO "audit" VALUES(6,1798915363520977,'operator','operator','operator','data.exported','memories',NULL,NULL,'{}');
INSERT INTO "audit" VALUES(7,1798915363545476,'operator','operator','operator','data.exported','inbox',NULL,NULL,'{}');
INSERT INTO "audit" VALUES(8,1798915363579275,'operator','operator','operator','data.exported','boundary_events',NULL,NULL,'{}');
CREATE TABLE call_counts (
	hour BIGINT NOT NULL, 
	profile TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	calls BIGINT NOT NULL, 
	duration_ms DOUBLE NOT NULL, 
	writer TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (hour, profile, tool, outcome, writer)
);
INSERT INTO "call_counts" VALUES(1770973200000000,'scribe','','denied',2,0.0,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'keeper','task_inbox','ok',4,7.41520000000000152357e+01,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'keeper','memory','ok',4,321.654,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'keeper','creator_inbox','ok',1,9.64,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'keeper','echo','rejected',1,0.0,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'keeper','','denied',1,56.991,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'keeper','runtime_info','ok',1,100.782,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'support','memory','ok',1,245.016,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'support','task_inbox','ok',2,4.01389999999999957935e+01,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'support','creator_inbox','ok',1,5.275,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'support','continuation_update','ok',1,32.003,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'support','echo','failed',1,3.359,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'support','runtime_info','ok',1,46.509,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'support','run_script','ok',1,166.588,'');
INSERT INTO "call_counts" VALUES(1798912800000000,'counted','echo','ok',1,27.805,'');
CREATE TABLE call_files (
	call_id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	media_type TEXT NOT NULL, 
	content_id TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (call_id, position)
);
CREATE TABLE calls (
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	action TEXT NOT NULL, 
	state TEXT NOT NULL, 
	ok BOOLEAN, 
	denied BOOLEAN NOT NULL, 
	arguments TEXT, 
	result TEXT, 
	repairs TEXT, 
	burst_tick BIGINT, 
	started_at BIGINT NOT NULL, 
	duration_ms DOUBLE, 
	due_at BIGINT, 
	"key" TEXT, 
	key_index INTEGER, 
	key_count INTEGER, 
	fingerprint TEXT, 
	held_until BIGINT, 
	repeats TEXT, 
	decided_by TEXT, 
	decided_at BIGINT, 
	original TEXT, user_id TEXT, owner TEXT DEFAULT '' NOT NULL, conversation TEXT, key_id TEXT, claims TEXT, trace_id TEXT, span_id TEXT, files TEXT, structured TEXT, ruling TEXT, exposes BOOLEAN, approval TEXT, parent_id TEXT, waits_for TEXT, group_id TEXT, long_bytes BIGINT, 
	PRIMARY KEY (id)
);
INSERT INTO "calls" VALUES('0064ab1a77e4100d0f59d2b9','scribe','web_search','','done',0,1,'{"action":"search","query":"post codes"}','{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}',NULL,NULL,1770976740000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"type":"boundary_request","profile":"scribe","tick_index":null,"requested_capability":"web_search","reason":"Not on the allowlist.","risk_level":"med","proposed_limits":{},"timestamp":"2026-02-13T09:59:00Z","tool_args":{"action":"search","query":"post codes"},"denial_payload":{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}}',NULL,'',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('0064ab1a77e410006b3b15a5','scribe','web_search','','done',0,1,'{"action":"search","query":"post codes"}','{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}',NULL,NULL,1770976740000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"type":"boundary_request","profile":"scribe","tick_index":null,"requested_capability":"web_search","reason":"Not on the allowlist.","risk_level":"med","proposed_limits":{},"timestamp":"2026-02-13T09:59:00Z","tool_args":{"action":"search","query":"post codes"},"denial_payload":{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}}',NULL,'',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9e986ea742963da72','keeper','task_inbox','add','done',1,0,'{"action":"add","task":"Finished \u0000 \u6e29\u5ba4"}','{"status":"added","id":"e992fd49e8472a89fe95"}',NULL,NULL,1798915352981159,50.1,NULL,NULL,NULL,NULL,'1f9c4d4c6dfe4485ffc14cee',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9e998de82f8ad90ce','keeper','task_inbox','next','done',1,0,'{"action":"next"}','{"status":"found","task":{"id":"e992fd49e8472a89fe95","task":"Finished \u0000 \u6e29\u5ba4","from":"keeper","created_at":"2027-01-02T18:42:33.031119+00:00","attempt":1,"lease_expires_at":"2027-01-02T18:52:33.057639+00:00"}}',NULL,NULL,1798915353054696,10.542,NULL,NULL,NULL,NULL,'08ae1d19f3a03de86dcce918',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9e9a1dc08c3a8d603','keeper','task_inbox','ack','done',1,0,'{"action":"ack","task_id":"e992fd49e8472a89fe95","result":"Done."}','{"status":"acknowledged","id":"e992fd49e8472a89fe95"}',NULL,NULL,1798915353091520,4.955,NULL,NULL,NULL,NULL,'babf474a0a3d8fe00d751641',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9e9a6d640c62815b6','keeper','task_inbox','add','done',1,0,'{"action":"add","task":"Waiting"}','{"status":"added","id":"e9a62327974bfe102ac5"}',NULL,NULL,1798915353111908,8.555,1799001753120463,'a-key',0,1,'c1a1a0369354f01f5c444c7b',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9e9ac0c1f2808a63d','keeper','memory','add','done',1,0,'{"action":"add","text":"The gate is red.","tags":["gate"]}','{"status":"stored","id":"e9b02e3cb163ca5b59c9","scope":"keeper","category":"other"}',NULL,NULL,1798915353133249,276.949,NULL,NULL,NULL,NULL,'a99b9a2c15b06f26bc7a497f',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9e9f196149cf2feb0','keeper','memory','update','done',1,0,'{"action":"update","memory_id":"e9b02e3cb163ca5b59c9","text":"The gate is green."}','{"status":"updated","id":"e9b02e3cb163ca5b59c9","version":2}',NULL,NULL,1798915353418081,22.481,NULL,NULL,NULL,NULL,'866d5c41904949c1bd73cb6e',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9e9fcd3defe61d46a','keeper','memory','add','done',1,0,'{"action":"add","text":"A mistake."}','{"status":"stored","id":"e9fff69e0e18eb65b59c","scope":"keeper","category":"other"}',NULL,NULL,1798915353464125,14.699,NULL,NULL,NULL,NULL,'2a3ec51fae686cfc5211f12d',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9ea01e3d4bf319a33','keeper','memory','delete','done',1,0,'{"action":"delete","memory_id":"e9fff69e0e18eb65b59c"}','{"status":"deleted","id":"e9fff69e0e18eb65b59c"}',NULL,NULL,1798915353484861,7.525,NULL,NULL,NULL,NULL,'8720dd825191f593a9b3ca1e',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9ea065cf621671fde','keeper','creator_inbox','send','done',1,0,'{"action":"send","subject":"May I?","body":"Please."}','{"status":"sent","id":"ea00ac0c1d09c4e6ed7d"}',NULL,NULL,1798915353503183,9.64,NULL,NULL,NULL,NULL,'ae246740e3b54c733af7e41b',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9ea1f82faf02673dc','keeper','echo','','rejected',0,0,'{"message":"no"}','{"error":"REJECTED","message":"The operator rejected this call.","reason":null}',NULL,NULL,1798915353606191,NULL,1799001753632849,NULL,NULL,NULL,'2002bf676342966f3d1b7e8b',1830451353612433,NULL,'operator',1798915353632828,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,'{"rule":"require_approval","when":null,"fault":null,"reason":null,"judged_as":[["echo",""]]}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9ea29caa708b599f1','keeper','no_such_tool','','done',0,1,'{}','{"error":"TOOL_NOT_ALLOWED","tool":"no_such_tool","how_to_enable":"profiles/keeper.yaml -> allowed_tools"}',NULL,NULL,1798915353648298,56.991,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9ea38f9bfc4cce38f','keeper','runtime_info','','done',1,0,'{}','{"agent":"keeper","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":31536000.0,"approval_wait_seconds":0.0,"hold_stops_turn":true,"calls_at_once":null,"max_held_calls":null,"max_json_values":null,"max_stored_mb":null,"max_iterations":null,"tool_failure_mode":null},"allowed_tools":["*"],"require_approval":["echo"],"memory":{"enabled":true,"scopes":["shared","keeper"],"write":null,"folders":{},"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","keeper"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap","now":"2027-01-02T18:42:33.811044+00:00","local_time":"2027-01-02T18:42:33+00:00","timezone":"UTC","diff":[],"diff_count":0}',NULL,NULL,1798915353710491,100.782,NULL,NULL,NULL,NULL,'83fa55f72399307a27668142',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f2aef354c4eedf62','support','memory','add','done',1,0,'{"action":"add","text":"Ann lives in York.","expires_at":"2999-01-01T00:00:00Z"}','{"status":"stored","id":"f2bad8e0859a57339fd6","scope":"support","category":"other"}',NULL,NULL,1798915362582325,245.016,NULL,NULL,NULL,NULL,'571615f855cb7780684f960f',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f2ee2c35bcb7722e','support','task_inbox','add','done',1,0,'{"action":"add","task":"Renew","at":"2999-01-01T00:00:00Z","repeat":"0 9 * * MON"}','{"status":"added","id":"f2f2fb77988158834019","due_at":"2999-01-01T00:00:00.000000+00:00"}',NULL,NULL,1798915362841283,12.677,NULL,NULL,NULL,NULL,'e6cf96376819064f01093bb9',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f2f7a4a90738d4be','support','creator_inbox','send','done',1,0,'{"action":"send","subject":"A refund?","body":"Please.","needs_approval":true}','{"status":"sent","id":"f2ff2bc025b8004cf6a0"}',NULL,NULL,1798915362880074,5.275,NULL,NULL,NULL,NULL,'dd30795d6aae200df6fcd765',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f2fec16899dc9cc4','support','continuation_update','append','done',1,0,'{"mode":"append","content":"Waiting for a parcel."}','{"status":"ok","mode":"append","section":"2027-01-02 18:42:42"}',NULL,NULL,1798915362909206,32.003,NULL,NULL,NULL,NULL,'779ac07c64c26f3d5c768a5a',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f2fbf82e6706f7e4','support','echo','','done',0,0,'{"message":"denied"}','{"error":"PERMISSION_DENIED","message":"Not after reading.","reason":"Not after reading."}',NULL,NULL,1798915362897794,3.359,NULL,NULL,NULL,NULL,'e9326ad236dedf202abacc6d',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,'{"rule":"rules.0","when":"exposed","fault":null,"reason":"Not after reading."}',0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f30afd22ab2fb547','support','task_inbox','add','done',1,0,'{"action":"add","script":"runtime_info()","at":"2999-01-01T00:00:00Z"}','{"status":"added","id":"f3156247e7df438d99e2","due_at":"2999-01-01T00:00:00.000000+00:00"}',NULL,NULL,1798915362959314,27.462,NULL,NULL,NULL,NULL,'6a3e2b06045f956adb51c812',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f317ba090a8cf701','support','run_script','','done',1,0,'{"code":"runtime_info()[''agent'']"}','{"value":"support","stdout":"","calls":1}',NULL,NULL,1798915363011488,166.588,NULL,NULL,NULL,NULL,'f7112966eb3dfb0ae003a6c6',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f331f8f2d208fb19','support','runtime_info','','done',1,0,'{}','{"agent":"support","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":86400.0,"approval_wait_seconds":0.0,"hold_stops_turn":true,"calls_at_once":null,"max_held_calls":null,"max_json_values":null,"max_stored_mb":null,"max_iterations":null,"tool_failure_mode":null},"allowed_tools":["*"],"require_approval":[],"memory":{"enabled":true,"scopes":["support"],"write":null,"folders":{},"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","support"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap","now":"2027-01-02T18:42:43.165292+00:00","local_time":"2027-01-02T18:42:43+00:00","timezone":"UTC","diff":[],"diff_count":0}',NULL,NULL,1798915363118991,46.509,NULL,NULL,NULL,NULL,'599036ab4c89b5ab609af29a',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,'006641a9f317ba090a8cf701',NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006641a9f34710ec93809a03','counted','echo','','done',1,0,'{"message":"once"}','"once"',NULL,NULL,1798915363205390,27.805,NULL,NULL,NULL,NULL,'b4d4f41aeb72ad838b9c4985',NULL,NULL,NULL,NULL,NULL,'bo','bo',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'north',NULL);
CREATE TABLE clock (
	read_at BIGINT NOT NULL, 
	lag BIGINT NOT NULL, 
	jumped_at BIGINT NOT NULL, 
	PRIMARY KEY (read_at)
);
INSERT INTO "clock" VALUES(1798915363242595,0,0);
CREATE TABLE continuations (
	user_folder TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (user_folder, profile)
);
INSERT INTO "continuations" VALUES('u-49915e0d7d4b402e3017d010bc1c0e83','support','## 2027-01-02 18:42:42
Waiting for a parcel.
');
CREATE TABLE conversation_values (
	conversation BIGINT NOT NULL, 
	id BIGINT NOT NULL, 
	origin INTEGER NOT NULL, 
	place BIGINT NOT NULL, 
	PRIMARY KEY (conversation, id)
)
 WITHOUT ROWID

;
CREATE TABLE conversations (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	user_id TEXT, 
	exposed BOOLEAN NOT NULL, 
	used_at BIGINT, 
	PRIMARY KEY (seq)
);
INSERT INTO "conversations" VALUES(1,'8b91685c2b0709f323b7fa39','ann',1,1798915362703250);
CREATE TABLE deleted_profiles (
	profile TEXT NOT NULL, 
	deleted_at BIGINT NOT NULL, 
	PRIMARY KEY (profile)
);
CREATE TABLE erasures (
	digest TEXT NOT NULL, 
	started_at BIGINT NOT NULL, 
	ended_at BIGINT, 
	pending TEXT, 
	due_at BIGINT, 
	PRIMARY KEY (digest)
);
CREATE TABLE events (
	seq INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	user_id TEXT, 
	conversation TEXT, 
	details TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "events" VALUES(1798915353038427,'task_ready','e992fd49e8472a89fe95','keeper',NULL,NULL,'{"receiver":"keeper"}',1798915353038427);
INSERT INTO "events" VALUES(1798915353096566,'task_ended','e992fd49e8472a89fe95','keeper',NULL,NULL,'{"receiver":"keeper","status":"acknowledged"}',1798915353096566);
INSERT INTO "events" VALUES(1798915353120563,'task_ready','e9a62327974bfe102ac5','keeper',NULL,NULL,'{"receiver":"keeper"}',1798915353120563);
INSERT INTO "events" VALUES(1798915353512911,'inbox_message','ea00ac0c1d09c4e6ed7d','keeper',NULL,NULL,'{"subject":"May I?","priority":"normal","needs_approval":false}',1798915353512911);
INSERT INTO "events" VALUES(1798915353597530,'inbox_reply','ea00ac0c1d09c4e6ed7d','keeper',NULL,NULL,'{"approved":null}',1798915353597530);
INSERT INTO "events" VALUES(1798915353612782,'call_held','006641a9ea1f82faf02673dc','keeper',NULL,NULL,'{"tool":"echo","expires_at":"2028-01-02T18:42:33.612433+00:00"}',1798915353612782);
INSERT INTO "events" VALUES(1798915353638215,'call_ended','006641a9ea1f82faf02673dc','keeper',NULL,NULL,'{"state":"rejected","ok":false}',1798915353638215);
INSERT INTO "events" VALUES(1798915362887118,'inbox_message','f2ff2bc025b8004cf6a0','support','ann','chat','{"subject":"A refund?","priority":"normal","needs_approval":true}',1798915362887118);
CREATE TABLE file_contents (
	id TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE keys (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	created_at BIGINT NOT NULL, user_id TEXT, profiles TEXT, label TEXT, expires_at BIGINT, last_used_at BIGINT, parent TEXT, grant_id TEXT, group_id TEXT, roles TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "keys" VALUES('be49e9fc','profile','keeper','66b1b4ad5f215498ea32a6b2c9928026eb7227e1337b943718592808403560bb',1798915356942680,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "keys" VALUES('010049fd','approver','Desk','9eb131be657a5054b152cedf0786e1b59265513f5cd7e735e241c2857cc09bff',1798915361077271,NULL,NULL,'Front desk',NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE leases (
	name TEXT NOT NULL, 
	holder TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE mailboxes (
	id TEXT NOT NULL, 
	since BIGINT NOT NULL, 
	uid_validity BIGINT, 
	last_uid BIGINT NOT NULL, 
	holder TEXT NOT NULL, 
	held_until BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE mcp_state (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	expires_at BIGINT, 
	user_id TEXT, 
	PRIMARY KEY ("key")
);
CREATE TABLE memories (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	scope TEXT NOT NULL, 
	category TEXT NOT NULL, 
	tags TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	topic_id TEXT, 
	source TEXT, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT, 
	deleted_at BIGINT, 
	erased BOOLEAN NOT NULL, 
	digest TEXT NOT NULL, 
	text TEXT NOT NULL, 
	terms TEXT NOT NULL, scope_key TEXT DEFAULT '' NOT NULL, user_id TEXT, folder TEXT, thread TEXT, expires_at BIGINT, ends_at BIGINT, embedded_by TEXT, group_id TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "memories" VALUES(1,'2c3d4e5f6a01',2,1798915347805865,'shared','project','["greenhouse"]','canon',NULL,'tool',1769958000000000,1770480000000000,NULL,0,'ae15a837c5b1581004a388b3','The greenhouse heater starts at 4 °C.','the greenhous heater start at 4 ° c ·the ·greenhous ·heat ·starts','76e21e51b88ebe142677f6e2',NULL,NULL,NULL,NULL,NULL,'',NULL);
INSERT INTO "memories" VALUES(2,'2c3d4e5f6a02',1,1798915347805866,'shared','preference','[]','canon',NULL,'tool',1770044400000000,NULL,NULL,0,'8c4fdd8dcaa171c5e1036a78','The operator prefers short weekly reports.','the oper prefer short week report','76e21e51b88ebe142677f6e2',NULL,NULL,NULL,NULL,NULL,'',NULL);
INSERT INTO "memories" VALUES(3,'2c3d4e5f6a03',1,1798915347805867,'scout','project','[]','register','open_orders','tool',1770130800000000,NULL,NULL,0,'f8ed62d04fe6f49631c0c671','Order POL-358 holds the tomato seeds.','order pol 358 pol358 hold the tomato seed','072be529cbd162fb683e3655',NULL,NULL,NULL,NULL,NULL,'',NULL);
INSERT INTO "memories" VALUES(4,'2c3d4e5f6a04',2,1798915347805868,'shared','project','[]','canon',NULL,'tool',1770217200000000,1770566400000000,1770566400000000,0,'','The old pump is in the north shed.','','76e21e51b88ebe142677f6e2',NULL,NULL,NULL,NULL,1770566400000000,NULL,NULL);
INSERT INTO "memories" VALUES(5,'2c3d4e5f6a05',1,1798915347805869,'scribe','other','[]','canon',NULL,'tool',1770303600000000,NULL,NULL,0,'65a009e33407612675ca1a4e','温室の鍵は青い箱にある。','温室 室の の鍵 鍵は は青 青い い箱 箱に にあ ある 温 室 鍵 青 箱','a2dd651fcdb9655c6b8cf301',NULL,NULL,NULL,NULL,NULL,'',NULL);
INSERT INTO "memories" VALUES(6,'e9b02e3cb163ca5b59c9',2,1798915353434138,'keeper','other','["gate"]','canon',NULL,'tool',1798915353155518,1798915353433913,NULL,0,'c023fe3d3f452991f05b9de9','The gate is green.','the gate is green','9525501a362005a15282a91b',NULL,NULL,NULL,NULL,NULL,'',NULL);
INSERT INTO "memories" VALUES(7,'e9fff69e0e18eb65b59c',2,1798915353491886,'keeper','other','[]','canon',NULL,'tool',1798915353464716,1798915353491696,1798915353491203,0,'','A mistake.','','9525501a362005a15282a91b',NULL,NULL,NULL,NULL,1798915353491203,NULL,NULL);
INSERT INTO "memories" VALUES(8,'f2bad8e0859a57339fd6',1,1798915362811556,'support','other','[]','canon',NULL,'tool',1798915362588764,NULL,NULL,0,'d6c33b71c8bc2f17d274b5fa','Ann lives in York.','ann live in york ·ann ·liv ·lives ·live ·york','4d9479cc1e1602be46845a33','ann',NULL,'8b91685c2b0709f323b7fa39',32472144000000000,32472144000000000,'',NULL);
CREATE TABLE memory_files (
	scope_key TEXT NOT NULL, 
	path TEXT NOT NULL, 
	stamp TEXT, 
	passages INTEGER NOT NULL, 
	error TEXT, 
	PRIMARY KEY (scope_key, path)
);
CREATE TABLE memory_scopes (
	scope_key TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	user_id TEXT, 
	folder TEXT, 
	epoch TEXT NOT NULL, group_id TEXT, 
	PRIMARY KEY (scope_key)
);
INSERT INTO "memory_scopes" VALUES('76e21e51b88ebe142677f6e2','shared',NULL,NULL,'e49d4d2d66ba33d8bd28',NULL);
INSERT INTO "memory_scopes" VALUES('072be529cbd162fb683e3655','scout',NULL,NULL,'e49e4eef3af087697048',NULL);
INSERT INTO "memory_scopes" VALUES('a2dd651fcdb9655c6b8cf301','scribe',NULL,NULL,'e4944e08e8e208799ba1',NULL);
INSERT INTO "memory_scopes" VALUES('9525501a362005a15282a91b','keeper',NULL,NULL,'e9eadaac76cc01cbe65c',NULL);
INSERT INTO "memory_scopes" VALUES('4d9479cc1e1602be46845a33','support','ann',NULL,'f2e5a50b0e8c4055360a',NULL);
CREATE TABLE memory_versions (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	line TEXT NOT NULL, user_id TEXT, changed_by TEXT, call_id TEXT, owner_key TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "memory_versions" VALUES(1,'2c3d4e5f6a01',1,'9c05cbd28fe4494fbd8961fa','{"id":"2c3d4e5f6a01","version":1,"created_at":"2026-02-01T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"shared","category":"project","tags":["greenhouse"],"deleted_at":null,"text":"The greenhouse heater starts at 6 \u00b0C."}',NULL,NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(2,'2c3d4e5f6a02',1,'4be6cf9e1804c37c24e56577','{"id":"2c3d4e5f6a02","version":1,"created_at":"2026-02-02T09:00:00-06:00","updated_at":null,"source":"tool","scope":"shared","category":"preference","tags":[],"deleted_at":null,"text":"The operator prefers short weekly reports."}',NULL,NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(3,'2c3d4e5f6a01',2,'14b2036448d70d32524a1ccc','{"id":"2c3d4e5f6a01","version":2,"created_at":"2026-02-01T09:00:00-06:00","updated_at":"2026-02-07T10:00:00-06:00","tier":"canon","source":"tool","scope":"shared","category":"project","tags":["greenhouse"],"deleted_at":null,"text":"The greenhouse heater starts at 4 \u00b0C."}',NULL,NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(4,'2c3d4e5f6a03',1,'a681f5dc45c7a7387bddc20a','{"id":"2c3d4e5f6a03","version":1,"created_at":"2026-02-03T09:00:00-06:00","updated_at":null,"tier":"register","topic_id":"open_orders","source":"tool","scope":"scout","category":"project","tags":[],"deleted_at":null,"text":"Order POL-358 holds the tomato seeds."}',NULL,NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(5,'2c3d4e5f6a04',1,'d8b6bbfc634bf1bb5e972a33','{"id":"2c3d4e5f6a04","version":1,"created_at":"2026-02-04T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"shared","category":"project","tags":[],"deleted_at":null,"text":"The old pump is in the north shed."}',NULL,NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(6,'2c3d4e5f6a04',2,'710df825e2d472dfe67560ec','{"id":"2c3d4e5f6a04","version":2,"created_at":"2026-02-04T09:00:00-06:00","updated_at":"2026-02-08T10:00:00-06:00","tier":"canon","source":"tool","scope":"shared","category":"project","tags":[],"deleted_at":"2026-02-08T10:00:00-06:00","text":"The old pump is in the north shed."}',NULL,NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(7,'2c3d4e5f6a05',1,'2a92a0f14b08737575480215','{"id":"2c3d4e5f6a05","version":1,"created_at":"2026-02-05T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"scribe","category":"other","tags":[],"deleted_at":null,"text":"\u6e29\u5ba4\u306e\u9375\u306f\u9752\u3044\u7bb1\u306b\u3042\u308b\u3002"}',NULL,NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(8,'e9b02e3cb163ca5b59c9',1,'8bf16b816e4df626678170b1','{"id":"e9b02e3cb163ca5b59c9","version":1,"created_at":"2027-01-02T18:42:33.155518+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":["gate"],"scope":"keeper","text":"The gate is red."}',NULL,'keeper','006641a9e9ac0c1f2808a63d','d814c339e9e223624f788e69');
INSERT INTO "memory_versions" VALUES(9,'e9b02e3cb163ca5b59c9',2,'cebfd00ef1db31e0278fed06','{"id":"e9b02e3cb163ca5b59c9","version":2,"created_at":"2027-01-02T18:42:33.155518+00:00","updated_at":"2027-01-02T18:42:33.433913+00:00","deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":["gate"],"scope":"keeper","text":"The gate is green."}',NULL,'keeper','006641a9e9f196149cf2feb0','d814c339e9e223624f788e69');
INSERT INTO "memory_versions" VALUES(10,'e9fff69e0e18eb65b59c',1,'6b85f85c0f080fedc3ddf7a6','{"id":"e9fff69e0e18eb65b59c","version":1,"created_at":"2027-01-02T18:42:33.464716+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":[],"scope":"keeper","text":"A mistake."}',NULL,'keeper','006641a9e9fcd3defe61d46a','d814c339e9e223624f788e69');
INSERT INTO "memory_versions" VALUES(11,'e9fff69e0e18eb65b59c',2,'075d4878bec6cc6d694bb661','{"id":"e9fff69e0e18eb65b59c","version":2,"created_at":"2027-01-02T18:42:33.464716+00:00","updated_at":"2027-01-02T18:42:33.491696+00:00","deleted_at":"2027-01-02T18:42:33.491203+00:00","tier":"canon","source":"tool","category":"other","tags":[],"scope":"keeper","text":"A mistake."}',NULL,'keeper','006641a9ea01e3d4bf319a33','d814c339e9e223624f788e69');
INSERT INTO "memory_versions" VALUES(12,'f2bad8e0859a57339fd6',1,'9ca44cc23965f72d8c754973','{"id":"f2bad8e0859a57339fd6","version":1,"created_at":"2027-01-02T18:42:42.588764+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":[],"scope":"support","per_user":true,"user":"ann","text":"Ann lives in York.","expires_at":"2999-01-01T00:00:00.000000+00:00","thread":"8b91685c2b0709f323b7fa39"}','ann','support','006641a9f2aef354c4eedf62','a4dd127a33520bcc4b178064');
CREATE TABLE messages (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	sender TEXT NOT NULL, 
	type TEXT NOT NULL, 
	priority TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	body TEXT NOT NULL, 
	needs_approval BOOLEAN NOT NULL, 
	status TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	original TEXT, user_id TEXT, conversation TEXT, approved BOOLEAN, group_id TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "messages" VALUES(1,'1b2c3d4e5f01','scout','warning','high','Frost expected','The forecast shows -2 °C on Thursday.',0,'unread',1770890400411104,'{"id":"1b2c3d4e5f01","from":"scout","type":"warning","priority":"high","subject":"Frost expected","body":"The forecast shows -2 \u00b0C on Thursday.","needs_approval":false,"status":"unread","created_at":"2026-02-12T10:00:00.411104+00:00"}',NULL,NULL,NULL,NULL);
INSERT INTO "messages" VALUES(2,'1b2c3d4e5f02','scribe','tool_request','normal','May I use web_search?','I need it to check <b>addresses</b>.',1,'unread',1770976800000000,'{"id":"1b2c3d4e5f02","from":"scribe","type":"tool_request","priority":"normal","subject":"May I use web_search?","body":"I need it to check <b>addresses</b>.","needs_approval":true,"status":"unread","created_at":"2026-02-13T10:00:00+00:00"}',NULL,NULL,NULL,NULL);
INSERT INTO "messages" VALUES(3,'ea00ac0c1d09c4e6ed7d','keeper','message','normal','May I?','Please.',0,'replied',1798915353511559,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "messages" VALUES(4,'f2ff2bc025b8004cf6a0','support','message','normal','A refund?','Please.',1,'unread',1798915362884884,NULL,'ann','chat',NULL,NULL);
CREATE TABLE notices (
	seq INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	due_at BIGINT NOT NULL, user_id TEXT, 
	PRIMARY KEY (seq)
);
CREATE TABLE oauth_clients (
	id TEXT NOT NULL, 
	details TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE oauth_secrets (
	digest TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	grant_id TEXT NOT NULL, 
	user_id TEXT, 
	details TEXT NOT NULL, 
	used_at BIGINT, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE owner_homes (
	user_id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	home TEXT NOT NULL, 
	PRIMARY KEY (user_id, profile)
);
CREATE TABLE rate_hits (
	owner TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY (owner, number)
);
CREATE TABLE received_mails (
	id TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE replicas (
	name TEXT NOT NULL, 
	digests TEXT NOT NULL, 
	seen_at BIGINT NOT NULL, home TEXT, 
	PRIMARY KEY (name)
);
CREATE TABLE replies (
	seq INTEGER NOT NULL, 
	profile TEXT NOT NULL, 
	message_id TEXT, 
	body TEXT, 
	approved BOOLEAN, 
	call_id TEXT, 
	at BIGINT NOT NULL, user_id TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "replies" VALUES(1,'keeper','ea00ac0c1d09c4e6ed7d','Yes.',NULL,NULL,1798915353577691,NULL);
INSERT INTO "replies" VALUES(2,'keeper',NULL,NULL,NULL,'006641a9ea1f82faf02673dc',1798915353637633,NULL);
CREATE TABLE secret_key (
	fingerprint TEXT NOT NULL, 
	revision TEXT NOT NULL, 
	PRIMARY KEY (fingerprint)
);
CREATE TABLE secrets (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	user_id TEXT, 
	value TEXT NOT NULL, 
	used_at BIGINT, 
	expires_at BIGINT, 
	PRIMARY KEY (id)
);
CREATE TABLE seen_tools (
	mount TEXT NOT NULL, 
	tools TEXT NOT NULL, 
	"before" TEXT, 
	changed_at BIGINT, 
	PRIMARY KEY (mount)
);
CREATE TABLE sent_mails (
	message_id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	user_id TEXT, 
	conversation TEXT, 
	recipients TEXT NOT NULL, 
	PRIMARY KEY (message_id)
);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	key_digest TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE "snapshots" (
	user_id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	snapshot TEXT NOT NULL, 
	PRIMARY KEY (user_id, profile)
);
INSERT INTO "snapshots" VALUES('','keeper','{"agent":"keeper","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":31536000.0,"approval_wait_seconds":0.0,"hold_stops_turn":true,"calls_at_once":null,"max_held_calls":null,"max_json_values":null,"max_stored_mb":null,"max_iterations":null,"tool_failure_mode":null},"allowed_tools":["*"],"require_approval":["echo"],"memory":{"enabled":true,"scopes":["shared","keeper"],"write":null,"folders":{},"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","keeper"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap"}');
INSERT INTO "snapshots" VALUES('ann','support','{"agent":"support","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":86400.0,"approval_wait_seconds":0.0,"hold_stops_turn":true,"calls_at_once":null,"max_held_calls":null,"max_json_values":null,"max_stored_mb":null,"max_iterations":null,"tool_failure_mode":null},"allowed_tools":["*"],"require_approval":[],"memory":{"enabled":true,"scopes":["support"],"write":null,"folders":{},"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","support"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap"}');
CREATE TABLE tasks (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	sender TEXT, 
	task TEXT NOT NULL, 
	status TEXT NOT NULL, 
	result TEXT, 
	attempt INTEGER NOT NULL, 
	max_attempts INTEGER, 
	created_at BIGINT NOT NULL, 
	done_at BIGINT, 
	acked_at BIGINT, 
	lease_expires_at BIGINT, 
	original TEXT, user_id TEXT, conversation TEXT, due_at BIGINT, repeat TEXT, timezone TEXT, schedule_id TEXT, script TEXT, key_id TEXT, call_id TEXT, group_id TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "tasks" VALUES(1,'0a1b2c3d4e01','scout',NULL,'Find frost dates for the valley','acknowledged',NULL,0,NULL,1770710400120000,1770710700000001,1770710940000000,NULL,'{"id":"0a1b2c3d4e01","profile":"scout","status":"acknowledged","created_at":"2026-02-10T08:00:00.120000+00:00","done_at":"2026-02-10T08:05:00.000001+00:00","task":"Find frost dates for the valley","acked_at":"2026-02-10T08:09:00+00:00"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(2,'0a1b2c3d4e02','scout',NULL,'Compare seed suppliers','done',NULL,0,NULL,1770796800000000,1770796860000000,NULL,NULL,'{"id":"0a1b2c3d4e02","profile":"scout","status":"done","created_at":"2026-02-11T08:00:00+00:00","done_at":"2026-02-11T08:01:00+00:00","task":"Compare seed suppliers"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(3,'0a1b2c3d4e03','scout',NULL,'Second: price a rain gauge','pending',NULL,0,NULL,1770894000000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e03","profile":"scout","status":"pending","created_at":"2026-02-12T05:00:00-06:00","done_at":null,"task":"Second: price a rain gauge"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(4,'0a1b2c3d4e04','scout',NULL,'First: check the façade vents
and the roof','pending',NULL,0,NULL,1770886800000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e04","profile":"scout","status":"pending","created_at":"2026-02-12T09:00:00Z","done_at":null,"task":"First: check the fa\u00e7ade vents\nand the roof","origin":"cron"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(5,'0a1b2c3d4e05','retired',NULL,'A task for a profile with no YAML file','pending',NULL,0,NULL,1770973200000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e05","profile":"retired","status":"pending","created_at":"2026-02-13T09:00:00+00:00","done_at":null,"task":"A task for a profile with no YAML file"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(6,'e992fd49e8472a89fe95','keeper','keeper','Finished ￿0000 温室','acknowledged','Done.',1,5,1798915353031119,1798915353057637,1798915353095846,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(7,'e9a62327974bfe102ac5','keeper','keeper','Waiting','pending',NULL,0,NULL,1798915353120375,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(8,'f2f2fb77988158834019','support','support','Renew','scheduled',NULL,0,NULL,1798915362853686,NULL,NULL,NULL,NULL,'ann','chat',32472144000000000,'0 9 * * MON','UTC',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(9,'f3156247e7df438d99e2','support','support','A scheduled script has run.','scheduled',NULL,0,NULL,1798915362982291,NULL,NULL,NULL,NULL,'ann','chat',32472144000000000,NULL,'UTC',NULL,'{"code":"runtime_info()","caller":{"profile":"support","user":"ann","group":null,"conversation":"chat","key":"operator","claims":{},"token":null,"bound":false,"confirms_by_mcp":false,"user_is_unfilled":false},"burst_tick":null,"previous":null}',NULL,NULL,NULL);
CREATE TABLE totals (
	"key" TEXT NOT NULL, 
	called TEXT NOT NULL, 
	judged_as TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	"before" TEXT NOT NULL, 
	"after" TEXT NOT NULL, 
	is_last BOOLEAN NOT NULL, 
	user_id TEXT, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY ("key", called, judged_as, at)
);
INSERT INTO "totals" VALUES('47fe44b57766ede32e13ebb4','echo.','echo.',1798915363224266,'0','1',1,'bo',1801593763224266);
CREATE TABLE users (
	user_id TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	last_seen_at BIGINT NOT NULL, 
	PRIMARY KEY (user_id)
);
INSERT INTO "users" VALUES('ann',1798915362832395,1798915362832395);
INSERT INTO "users" VALUES('bo',1798915363227754,1798915363227754);
CREATE TABLE vectors (
	stamp INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	seq BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	data BLOB NOT NULL
);
CREATE TABLE webhook_cursor (
	"after" BIGINT NOT NULL, 
	PRIMARY KEY ("after")
);
INSERT INTO "webhook_cursor" VALUES(1798915362887118);
CREATE INDEX calls_profile ON calls (profile, id, tool, ok);
CREATE INDEX calls_tool ON calls (tool, id, profile, ok);
CREATE INDEX calls_failed ON calls (id) WHERE NOT ok;
CREATE INDEX calls_due ON calls (state, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tasks_leases ON tasks (lease_expires_at) WHERE lease_expires_at IS NOT NULL;
CREATE UNIQUE INDEX tasks_id ON tasks (id);
CREATE INDEX tasks_queue ON tasks (profile, status, created_at, seq);
CREATE INDEX tasks_sent ON tasks (sender, status, created_at, seq);
CREATE UNIQUE INDEX messages_id ON messages (id);
CREATE INDEX messages_status ON messages (status, created_at, seq);
CREATE INDEX messages_newest ON messages (created_at, seq);
CREATE INDEX replies_profile ON replies (profile, seq);
CREATE INDEX replies_message ON replies (message_id);
CREATE UNIQUE INDEX memory_versions_id ON memory_versions (id, version, digest);
CREATE UNIQUE INDEX memories_id ON memories (id);
CREATE INDEX memories_newest ON memories (scope, created_at, seq);
CREATE UNIQUE INDEX vectors_seq ON vectors (seq);
CREATE UNIQUE INDEX keys_digest ON keys (digest);
CREATE INDEX keys_newest ON keys (created_at, id);
CREATE INDEX keys_user ON keys (user_id);
CREATE INDEX keys_expiry ON keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX keys_grant ON keys (grant_id) WHERE grant_id IS NOT NULL;
CREATE INDEX erasures_due ON erasures (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX oauth_clients_expiry ON oauth_clients (expires_at);
CREATE INDEX oauth_secrets_grant ON oauth_secrets (grant_id);
CREATE INDEX oauth_secrets_user ON oauth_secrets (user_id);
CREATE INDEX oauth_secrets_expiry ON oauth_secrets (expires_at);
CREATE UNIQUE INDEX calls_key ON calls (profile, owner, "key", key_index) WHERE key IS NOT NULL;
CREATE INDEX calls_user ON calls (user_id, id) WHERE user_id IS NOT NULL;
CREATE INDEX calls_conversation ON calls (conversation, id) WHERE conversation IS NOT NULL;
CREATE INDEX calls_held ON calls (profile, user_id, state, fingerprint, due_at) WHERE held_until IS NOT NULL AND due_at IS NOT NULL;
CREATE UNIQUE INDEX conversations_id ON conversations (id);
CREATE INDEX conversations_user ON conversations (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX conversations_used ON conversations (used_at) WHERE used_at IS NOT NULL;
CREATE INDEX conversation_values_oldest ON conversation_values (conversation, origin, place);
CREATE INDEX tasks_user ON tasks (user_id, profile, status, created_at, seq);
CREATE INDEX tasks_user_sent ON tasks (user_id, sender, status, created_at, seq) WHERE user_id IS NOT NULL;
CREATE INDEX tasks_due ON tasks (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tasks_firings ON tasks (schedule_id, status) WHERE schedule_id IS NOT NULL;
CREATE INDEX replies_user ON replies (user_id, profile, seq) WHERE user_id IS NOT NULL;
CREATE INDEX messages_user ON messages (user_id, created_at, seq) WHERE user_id IS NOT NULL;
CREATE INDEX messages_waiting ON messages (created_at, seq) WHERE status = 'unread' OR (needs_approval AND approved IS NULL AND status IN ('read', 'replied'));
CREATE INDEX events_profile ON events (profile, seq);
CREATE INDEX events_user ON events (user_id, profile, seq) WHERE user_id IS NOT NULL;
CREATE INDEX memory_scopes_name ON memory_scopes (scope);
CREATE INDEX memory_scopes_user ON memory_scopes (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX memory_versions_user ON memory_versions (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX memories_changes ON memories (scope_key, revision);
CREATE INDEX memories_in_scope ON memories (scope_key, created_at, seq);
CREATE INDEX memories_written ON memories (created_at, seq) WHERE folder IS NULL;
CREATE INDEX memories_user ON memories (user_id, created_at, seq) WHERE user_id IS NOT NULL;
CREATE INDEX memories_ended ON memories (ends_at, seq) WHERE ends_at IS NOT NULL;
CREATE INDEX memories_embedded ON memories (embedded_by, revision);
CREATE INDEX memories_digest ON memories (digest, scope_key);
CREATE INDEX memories_topic ON memories (topic_id, scope_key) WHERE topic_id IS NOT NULL;
CREATE INDEX mcp_state_expiry ON mcp_state (expires_at);
CREATE INDEX call_files_content ON call_files (content_id);
CREATE INDEX sent_mails_user ON sent_mails (user_id, profile, conversation);
CREATE INDEX calls_parent ON calls (parent_id, id) WHERE parent_id IS NOT NULL;
CREATE INDEX calls_paused ON calls (waits_for) WHERE waits_for IS NOT NULL;
CREATE INDEX tasks_keys ON tasks (key_id) WHERE key_id IS NOT NULL;
CREATE INDEX tasks_running ON tasks (call_id) WHERE call_id IS NOT NULL;
CREATE INDEX keys_group ON keys (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX calls_group ON calls (group_id, id) WHERE group_id IS NOT NULL;
CREATE INDEX tasks_group ON tasks (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX messages_group ON messages (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX memories_group ON memories (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX memory_scopes_group ON memory_scopes (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX secrets_user ON secrets (user_id);
CREATE INDEX secrets_expiry ON secrets (expires_at) WHERE expires_at IS NOT NULL;
CREATE UNIQUE INDEX totals_last ON totals ("key", called, judged_as) WHERE is_last;
CREATE INDEX totals_user ON totals (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX totals_expiry ON totals (expires_at);
CREATE INDEX call_counts_apart ON call_counts (hour) WHERE writer <> '';
CREATE INDEX audit_newest ON audit (created_at, seq);
CREATE INDEX audit_user ON audit (user_id, created_at, seq);
CREATE INDEX audit_target ON audit (target);
CREATE INDEX calls_long ON calls (profile, user_id, long_bytes) WHERE long_bytes IS NOT NULL;
CREATE INDEX memory_versions_owner ON memory_versions (owner_key);
DELETE FROM "sqlite_sequence";
COMMIT;
